// Queues a burst of 200 datagrams, and has a pacer send them evenly at 10 Mbit/s: `paced [ADDRESS]`.
// With no address, it sends them to its own socket.

#include <iostream>
#include <punctual.hpp>

using namespace std::chrono_literals;

int main(int argc, char **argv) try {
    punctual::Loop loop;
    const punctual::UdpSocket socket(loop, argc > 1 ? "0.0.0.0:0" : "127.0.0.1:0");
    const punctual::Address to = argc > 1 ? punctual::Address(argv[1]) : socket.address();

    const auto send = [&](std::string_view packet) { socket.send(packet, to); };
    const punctual::Pacer pacer(loop, 10'000'000, send, [&] { loop.stop(); });
    const auto start = punctual::Clock::now();
    for (int index = 0; index < 200; index++) {
        pacer.send(std::string(1250, static_cast<char>(index)));
    }
    loop.run();

    std::cout << "200 packets in " << (punctual::Clock::now() - start) / 1ms << " ms\n";
} catch (const std::system_error &error) {
    std::cerr << "paced: " << error.what() << '\n';
    return 1;
}
