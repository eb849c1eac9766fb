"""The process that runs exported graphs for all of an endpoint's workers, and joins their calls.

It never imports the user's code. Only `addresses` is for the front, since the rest needs NumPy.
"""
