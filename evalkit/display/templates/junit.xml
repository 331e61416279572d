<?xml version="1.0" encoding="utf-8"?>
{#- A case's status is empty for a pass, and otherwise "failure" or "error". #}
{%- set statuses = cases | map(attribute=2) | list %}
{%- set totals = {"tests": cases | length, "failures": statuses.count("failure"), "errors": statuses.count("error")} %}
<testsuites{{ totals | xmlattr }}>
  <testsuite name="{{ suite }}"{{ totals | xmlattr }}>
    {%- for group, name, status, message in cases %}
    <testcase classname="evalkit.{{ group }}" name="{{ name }}">
      {%- if status %}
      <{{ status }} message="{{ message }}">{{ message }}</{{ status }}>
      {%- else %}
      <system-out>{{ message }}</system-out>
      {%- endif %}
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
