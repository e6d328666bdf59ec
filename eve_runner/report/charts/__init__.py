"""Draws a report's charts as SVG."""
