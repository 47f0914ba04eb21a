"""Cross-validation: folds, metrics, and the shortcuts for leaving one row out."""
