// Calls several steps in turn. This follows products.h in its library.

// Without an entry point it is a copy, of an input to its place.
struct Order {
    void (*entry)(void* blocks, Multiply* multiply);
    void *target, *source;
    __SIZE_TYPE__ bytes;
};

extern "C" void call_in_turn(const Order* orders, int count) {
    for (const Order* order = orders; order < orders + count; order++) {
        if (order->entry) order->entry(order->target, multiply);
        else __builtin_memcpy(order->target, order->source, order->bytes);
    }
}
