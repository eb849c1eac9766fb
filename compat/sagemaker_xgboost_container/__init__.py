"""The helpers that scripts import from AWS's XGBoost image. They need the tabular image."""
