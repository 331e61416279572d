"""Where rows are scored. A backend implements `evalkit.definition.plan.Backend`."""
