def charge(cents, idempotency_key):
    return f"{cents} for {idempotency_key}"
