// Ticks 1,000 times a second for half a second, and says how late the ticks were.

#include <iostream>
#include <punctual.hpp>

using namespace std::chrono_literals;

int main() {
    punctual::Loop loop;
    int left = 500;
    punctual::Timer timer = loop.run_every(1ms, [&] {
        if (--left == 0) {
            timer.cancel();
            loop.stop();
        }
    });
    loop.run();

    const pn_loop_stats stats = loop.stats();
    std::cout << stats.firings << " ticks, late by " << static_cast<double>(stats.lateness_p50) / 1000
              << " us at the median\n";
}
