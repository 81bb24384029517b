sent = []
send = sent.append
