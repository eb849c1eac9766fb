"""Hugging Face's defaults, as its inference toolkit has them.

transformers is imported only by a load, so that it sees the worker's HOME and requirements. A
derived zygote then imports it for later workers.
"""

from sagedock_serving.adapters.huggingface.adapter import HuggingFace

ADAPTER = HuggingFace()
