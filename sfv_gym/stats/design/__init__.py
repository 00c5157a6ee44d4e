"""Experimental designs: how often to show each card, and in which order."""
