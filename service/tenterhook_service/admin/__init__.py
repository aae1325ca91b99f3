"""The HTTP side for operators: metrics, probes, and the dashboard, a page with no build step."""
