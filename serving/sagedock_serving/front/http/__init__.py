"""HTTP/1.1 for the front: httptools parses, and this adds limits, replies and a graceful stop.

It uses callbacks. The task, futures and events that an ASGI server makes for each request would
double the front's work.
"""
