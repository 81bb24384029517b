"""Where a batch's items come from."""
