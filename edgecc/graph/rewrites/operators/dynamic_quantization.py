def dynamic_layer(node, look_up):
    return None
