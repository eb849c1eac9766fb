"""The framework-free half of the bundled classifiers: data, the loop and request formats."""
