"""The defaults of AWS's scikit-learn and XGBoost images."""

from sagedock_serving.adapters.tabular.adapter import Tabular

ADAPTER = Tabular()
