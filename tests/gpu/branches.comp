#version 460
/* Each branch has an operation that no other has. */

layout(constant_id = 3) const uint MODE = 0;
layout(constant_id = 7) const bool INVERTS = false;

layout(binding = 0) buffer Words { uint first, second; };

uint divided(uint word) {
    return word / second;
}

void main() {
    if (MODE % 4 == 1)
        first = divided(first);
    else if (second > 0)
        first *= second;
    if (INVERTS)
        first = ~first;
}
