"""The paper's test: the MMD² of residuals from a surface frozen on calibration rows."""
