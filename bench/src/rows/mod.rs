//! The workloads, each with its contenders and targets.

mod bulk;
#[cfg(feature = "c-peers")]
mod c_interface;
mod causes;
mod chain;
mod crowded;
mod dense;
mod dispatch;
mod echo;
mod fan_out;
mod flood;
mod futures;
mod http;
mod idle;
mod in_turns;
mod lanes;
mod lateness;
mod long_callbacks;
mod long_path;
mod neighbours;
mod on_the_wire;
mod pacing;
mod part_busy;
mod pipelined;
mod post;
mod quic;
#[cfg(feature = "relay")]
mod relay;
mod rooms;
#[cfg(feature = "sim")]
mod sim;
mod skew;
mod timer_cost;
mod tls;
mod udp_receive;
pub mod upgrade;
mod viewers;
mod wake;
mod websocket;

use std::time::Duration;

use crate::row::Row;

pub fn all() -> Vec<Row> {
    let mut rows = vec![
        idle::row(),
        part_busy::row("part-busy", part_busy::ABOUT_LIGHT, part_busy::LIGHT),
        part_busy::row("part-busy-60", part_busy::ABOUT_HEAVY, part_busy::HEAVY),
        lateness::busy(),
        lateness::nested("nested", lateness::ABOUT_NESTED, chain::Watches::NONE),
        lateness::nested("nested-busy", lateness::ABOUT_NESTED_BUSY, lateness::BUSY),
        flood::tcp::row(),
        flood::udp::row("udp-flood-1200", flood::udp::ABOUT_LARGE, 1_200),
        flood::udp::row("udp-flood-100", flood::udp::ABOUT_SMALL, 100),
        long_callbacks::uniform(),
        long_callbacks::mixed(),
        neighbours::idle(),
        neighbours::busy(),
        causes::row(),
        crowded::row(),
        dense::row(),
        bulk::row(),
        timer_cost::row(),
        post::row(),
        wake::row(),
        dispatch::row(),
        echo::row("echo-100x64", echo::ABOUT, 100, 64),
        echo::row("echo-1000x64", echo::ABOUT_MANY, 1_000, 64),
        echo::row("echo-100x16k", echo::ABOUT_LARGE, 100, 16 << 10),
        echo::row("echo-1000x16k", echo::ABOUT_MANY_LARGE, 1_000, 16 << 10),
        pipelined::row(),
        echo::churn(),
        echo::idle_connections(),
        skew::row(),
        long_path::row("download", long_path::ABOUT_NEAR, Duration::ZERO),
        long_path::row("download-far", long_path::ABOUT_FAR, Duration::from_millis(30)),
        tls::echo("tls-echo-64", tls::ABOUT_SMALL, 64),
        tls::echo("tls-echo-16k", tls::ABOUT_LARGE, 16 << 10),
        tls::idle_connections(),
        tls::storm(),
        fan_out::row("fan-out-16", fan_out::ABOUT_BURSTS, 16),
        fan_out::row("fan-out-1", fan_out::ABOUT_SINGLE, 1),
        udp_receive::row("udp-receive-16", udp_receive::ABOUT_BURSTS, 16),
        udp_receive::row("udp-receive-1", udp_receive::ABOUT_SINGLE, 1),
        rooms::row(),
        upgrade::row(),
        quic::row(),
        on_the_wire::row(),
        pacing::one_flow(),
        pacing::many_flows(),
        lanes::row(),
        #[cfg(feature = "relay")]
        relay::row(),
        futures::sleep(),
        futures::spawn(),
        http::row(),
        http::busy(),
        #[cfg(feature = "sim")]
        sim::row(),
    ];
    #[cfg(feature = "c-peers")]
    rows.extend(c_interface::rows());
    rows.extend(viewers::rows());
    rows.extend(websocket::rows());
    rows
}
