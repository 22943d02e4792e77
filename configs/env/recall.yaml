id: drl/Recall-v0
