def stock_changes(since_id):
    return [change for change in [{"id": 1, "product": 1, "stock": 7}] if change["id"] > since_id]
