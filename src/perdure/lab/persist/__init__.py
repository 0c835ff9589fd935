"""What persists, across which boundary, and with what effect on behaviour. After the Saient report's stronger test."""
