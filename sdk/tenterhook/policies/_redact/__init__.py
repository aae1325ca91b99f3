"""The `redact` policy: finding sensitive values, and replacing them with placeholders."""
