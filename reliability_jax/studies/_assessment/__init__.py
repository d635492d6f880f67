"""What `audit` and `score` share: from predictions to figures, sentences and a release gate."""
