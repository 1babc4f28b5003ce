"""What every operation is described with: types, specs, schemes, geometry and plans. No data."""
