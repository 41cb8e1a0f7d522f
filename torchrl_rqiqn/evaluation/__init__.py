"""What is measured of a trained policy: metrics, calibration and the shift study."""
