"""What every layer needs: errors, wording, secrets and the environment."""
