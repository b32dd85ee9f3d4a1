//! The rows of the page, and the target of each.

use super::point::Peer::*;
use super::point::Test::*;
use super::point::{K, M, Point, Test};
use super::target::Goal::{AtMost, Mean, Ratio};
use super::target::Target;

const SIZES: [usize; 11] = [8, 16, 64, 256, K, 4 * K, 16 * K, 64 * K, 256 * K, M, 4 * M];
const MAPPED_SIZES: [usize; 4] = [64 * K, 256 * K, M, 4 * M];
/// Either side of where a message outgrows a cache line, a ring's cell, an inject, a packet and a medium message.
const THRESHOLDS: [[usize; 2]; 5] =
    [[32, 48], [96, 112], [4 * K, 4 * K + 1], [16 * K, 16 * K + 64], [64 * K, 64 * K + 1]];
const DEPTHS: [usize; 4] = [16, 256, 4 * K, 16 * K];
const LOOPBACK: u32 = 65536;
const ETHERNET: u32 = 1500;

#[rustfmt::skip]
pub fn targets() -> Vec<Target> {
    let row = |measure, goal, points: &[Point]| Target { measure, goal, points: points.into() };
    let steps = |test: Test| THRESHOLDS.map(|[below, above]| test.at(above, Size(below)));
    let (efa, direct) = (Stock("efa"), Stock("efa-direct"));
    vec![
        row("Latency, worst size", Ratio(1.0), &sweep(Lat)),
        row("Latency, all sizes", Mean(1.3), &sweep(Lat)),
        row("Rate, worst size", Ratio(1.0), &sweep(Bw)),
        row("Rate, all sizes", Mean(1.3), &sweep(Bw)),
        row("8 B rate", Ratio(1.5), &[Bw.at(8, Ucx)]),
        row("24 B rate", Ratio(1.5), &[Bw.at(24, Ucx)]),
        row("Mapped memory, long write", Ratio(0.9), &MAPPED_SIZES.map(|size| Write.at(size, Memcpy))),
        row("Mapped memory, long read", Ratio(0.9), &MAPPED_SIZES.map(|size| Read.at(size, Memcpy))),
        row("Mapped memory, 8 B write", Ratio(1.0), &[Write.at(8, UcxMapped)]),
        row("Mapped memory, 8 B read", Ratio(1.0), &[Read.at(8, UcxMapped)]),
        row("Mapped memory, fetch-add", Ratio(1.0), &[Fadd.at(8, UcxMapped)]),
        row("`malloc` memory, 8 B write", Ratio(1.2), &[Write.at(8, Shm)]),
        row("`malloc` memory, 8 B read", Ratio(1.2), &[Read.at(8, Shm)]),
        row("`malloc` memory, fetch-add (not one-sided)", Ratio(1.2), &[Fadd.at(8, Shm)]),
        row("Match among 16,384 receives", Ratio(0.5), &[Posted.at(16 * K, Size(16))]),
        row("Match among 16,384 messages", Ratio(0.5), &[Unexpected.at(16 * K, Size(16))]),
        row("Largest step at a threshold", Ratio(0.67), &[steps(Lat), steps(Bw)].concat()),
        row("Open MPI, 8 B latency", Ratio(1.0), &[Lat.at(8, Mpi)]),
        row("Open MPI, 1 MiB latency", Ratio(1.0), &[Lat.at(M, Mpi)]),
        row("Safe Rust API, 8 B rate", Ratio(0.97), &[Bw.at(8, CAbi)]),
        row("`FI_THREAD_SAFE`", Ratio(0.8), &[Lat.at(8, ThreadDomain), Bw.at(8, ThreadDomain)]),
        row("`udp`, 64 KiB latency", Ratio(1.0), &[Lat.at(64 * K, Tcp(ETHERNET))]),
        row("`udp`, 1 MiB bandwidth", Ratio(1.0), &[Bw.at(M, Tcp(ETHERNET))]),
        row("`udp`, 8 B latency", Ratio(1.25), &[Lat.at(8, Tcp(LOOPBACK))]),
        row("`udp`, 64 KiB bandwidth", Ratio(1.5), &[Bw.at(64 * K, Tcp(LOOPBACK))]),
        row("Emulated, 8 B tagged message", Ratio(5.0), &[Instructions("send").at(8, efa)]),
        row("Emulated, 8 B write with immediate", Ratio(4.0), &[Instructions("write").at(8, efa)]),
        row("Emulated, the same on `efa-direct`", Ratio(2.0), &[Instructions("write").at(8, direct)]),
        row("Emulated, page of a rail group's write", AtMost(200.0), &[Instructions("pages").at(4 * K, direct)]),
        row("Emulated, page of an engine's write", AtMost(200.0), &[Instructions("writer").at(4 * K, direct)]),
        row("Engine from Python, 1,024 pages", Ratio(0.95), &[Pages.at(32 * K, Rust)]),
        row("The same beside NIXL", Ratio(1.5), &[Pages.at(32 * K, Nixl)]),
        row("Emulated, resident memory", Ratio(10.0), &[Memory.at(1, efa)]),
        row("Emulated, time to first message", Ratio(10.0), &[Startup.at(1, efa)]),
    ]
}

/// The rows that have no target.
pub fn others() -> Vec<Point> {
    let groups: [(_, &[_], _); _] = [
        (Lat, &[8, M], Ucx),
        (Bw, &[64 * K, M], Ucx),
        (Bw, &[64 * K], Shm),
        (Touched, &[64 * K], Shm),
        (Write, &[64 * K, M], Shm),
        (Read, &[64 * K, M], Shm),
        (Posted, &[16 * K], Shm),
        (Unexpected, &[16 * K], Shm),
        (Instructions("target"), &[4 * K], Stock("efa-direct")),
        (Startup, &[1], Shm),
        (Memory, &[1], Shm),
        (Lat, &[64 * K], Tcp(LOOPBACK)),
        (Bw, &[8, M], Tcp(LOOPBACK)),
        (Lat, &[8], Tcp(ETHERNET)),
        (Bw, &[64 * K], Tcp(ETHERNET)),
    ];
    let points = groups.map(|(test, sizes, peer)| sizes.iter().map(move |&it| test.at(it, peer)));
    points.into_iter().flatten().collect()
}

/// What the tables and the chart need, once each.
pub fn points() -> Vec<Point> {
    let depths = [Posted, Unexpected].map(|test| DEPTHS.map(|depth| test.at(depth, Shm)));
    let wanted = targets().into_iter().flat_map(|target| target.points);
    let mut points = Vec::new();
    for point in wanted.chain(others()).chain(depths.concat()) {
        if !points.contains(&point) {
            points.push(point);
        }
    }
    points
}

/// Each size beside both peers.
fn sweep(test: Test) -> Vec<Point> {
    SIZES.into_iter().flat_map(|size| [Shm, Ucx].map(|peer| test.at(size, peer))).collect()
}
