"""Checking and converting images, audio and video."""
