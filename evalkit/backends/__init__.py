"""Where rows are scored. A backend implements `evalkit.planning.plan.Backend`."""
