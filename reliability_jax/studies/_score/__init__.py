"""Saved predictions: their scores, their recalibration and their conformal regions."""
