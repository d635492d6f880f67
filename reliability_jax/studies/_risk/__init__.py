"""The risk of linear regression over a grid, on Gaussian designs or on a table."""
