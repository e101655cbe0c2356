// Evaluates random expression trees on two threads. The calls go through std::visit and std::function, so the stacks are deep
// and have many inlined frames, and nearly every sample has a stack of its own.
#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <variant>
#include <vector>

struct Node;
using Children = std::vector<std::unique_ptr<Node>>;
template <int Kind> struct Operator { Children children; };
struct Node { std::variant<long, Operator<0>, Operator<1>, Operator<2>, Operator<3>> value; };

static long evaluate(const Node &node);

static long apply(long constant) {
    std::vector<long> digits;
    for (; constant > 0; constant /= 3) digits.push_back(constant % 7);
    std::sort(digits.begin(), digits.end());
    return std::accumulate(digits.begin(), digits.end(), 0L);
}

template <int Kind> static long apply(const Operator<Kind> &operation) {
    std::function<long(long, const std::unique_ptr<Node> &)> step = [](long sum, const auto &child) {
        return (sum * (Kind + 2) + evaluate(*child)) % 1000003;
    };
    return std::accumulate(operation.children.begin(), operation.children.end(), 0L, step);
}

static long evaluate(const Node &node) {
    return std::visit([](const auto &value) { return apply(value); }, node.value);
}

static std::unique_ptr<Node> grow(std::mt19937 &random, int depth) {
    auto node = std::make_unique<Node>(Node{long(random())});
    if (depth == 0) return node;
    Children children;
    for (int count = 1 + random() % 2; count > 0; count--) children.push_back(grow(random, depth - 1));
    switch (random() % 4) {
        case 0: node->value = Operator<0>{std::move(children)}; break;
        case 1: node->value = Operator<1>{std::move(children)}; break;
        case 2: node->value = Operator<2>{std::move(children)}; break;
        default: node->value = Operator<3>{std::move(children)};
    }
    return node;
}

int main() {
    auto work = [](unsigned seed) {
        std::mt19937 random(seed);
        for (volatile long sum = 0;;) sum = sum + evaluate(*grow(random, 20));
    };
    std::thread other(work, 1);
    work(2);
}
