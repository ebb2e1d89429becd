"""The Swin-UNet that predicts a displacement field, the anatomy network, and their weights."""
