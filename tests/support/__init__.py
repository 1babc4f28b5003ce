"""What tests share: simulators of a GPU, oracles, small models and paths. No test is here."""
