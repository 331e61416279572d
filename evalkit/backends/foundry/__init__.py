"""Score in a Microsoft Foundry project."""
