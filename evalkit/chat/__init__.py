"""Calling a chat model, to judge or to answer."""
