"""Operators on images and feature maps, and those of object detection."""
