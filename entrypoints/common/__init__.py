"""The framework-free half of the bundled classifiers: job settings, data and request formats."""
