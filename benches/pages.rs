//! An engine writes 1,024 scattered pages of private memory. `pages.py` does the same from Python.
//!
//! `pages rate MILLISECONDS` prints the median time of a write of 32 KiB pages to another process.
//! `pages count WRITES` is for callgrind: it drives both engines on emulated adapters, with pages of
//! 4 KiB and an immediate. Each side's work is inside a function, [`writer`] or [`target`].

use std::error::Error;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use efa_ext::{
    Access, Descriptor, Driver, Engine, EngineAttr, Fabric, Layout, Place, Region, Request,
    Settings,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PAGES: usize = 1024;
const RATE_PAGE: usize = 32 << 10;
const COUNT_PAGE: usize = 4 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);

fn slot(page: usize) -> usize {
    page * 37 % PAGES
}

fn source(page_len: usize) -> Vec<u64> {
    (0..PAGES).flat_map(|page| std::iter::repeat_n(page as u64 + 1, page_len / 8)).collect()
}

fn layout(page_len: usize) -> Layout {
    Layout::pages(page_len, (0..PAGES).map(|page| (page, slot(page))))
}

fn check(cache: &Region) -> Result {
    let len = cache.size() / PAGES;
    for page in 0..PAGES {
        let part = cache.part(slot(page) * len..(slot(page) + 1) * len)?;
        part.values::<u64>()?
            .all(|it| it == page as u64 + 1)
            .then_some(())
            .ok_or("a page is wrong")?;
    }
    Ok(())
}

fn main() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["rate", time] => runtime.block_on(rate(Duration::from_millis(time.parse()?))),
        ["serve", writer] => runtime.block_on(serve(writer)),
        ["count", writes] => runtime.block_on(count(writes.parse()?)),
        _ => Err("usage: pages rate MILLISECONDS | pages count WRITES".into()),
    }
}

/// The first fifth of the time is a warm-up.
async fn rate(time: Duration) -> Result {
    let engine = Engine::open(&EngineAttr::default())?;
    let mut child = Command::new(std::env::current_exe()?)
        .arg("serve")
        .arg(engine.addr().to_string())
        .spawn()?;
    let (source, message) =
        (engine.register(huge(source(RATE_PAGE)), Access::empty()).await?, engine.recv().await?);
    let cache = Descriptor::from_bytes(&message.bytes)?;
    let request =
        Request::write(&message.from, &source, &cache, &layout(RATE_PAGE)).timeout(TIMEOUT);
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < time * 5 / 4 || samples.len() < 5 {
        let before = Instant::now();
        engine.start(&request)?.await?;
        samples.push(before.elapsed());
    }
    let mut samples = samples.split_off(samples.len() / 5);
    samples.sort_unstable();
    message.from.send("done").await?;
    child.wait()?.success().then_some(()).ok_or("the target has failed")?;
    println!(r#"{{"ns":{}}}"#, samples[samples.len() / 2].as_nanos());
    Ok(())
}

/// Copies `values` to huge pages, where the system has them, as NumPy does for a large array.
fn huge(values: Vec<u64>) -> efa_ext::Memory {
    let mut map = memmap2::MmapMut::map_anon(values.len() * 8).expect("there is memory");
    _ = map.advise(memmap2::Advice::HugePage);
    map.chunks_mut(8).zip(values).for_each(|(to, value)| to.copy_from_slice(&value.to_ne_bytes()));
    efa_ext::Memory::new(map)
}

async fn serve(writer: &str) -> Result {
    let engine = Engine::open(&EngineAttr::default())?;
    let cache = engine.register(huge(vec![0; PAGES * RATE_PAGE / 8]), Access::REMOTE_WRITE).await?;
    let peer = engine.connect(&writer.parse()?)?;
    let grant = peer.grant(&cache)?;
    peer.send(grant.descriptor().to_bytes()).await?;
    peer.recv().await?;
    check(&cache)
}

/// Counted apart from the first two writes, which have the handshakes and grow the pools.
async fn count(writes: usize) -> Result {
    let domains = Place::Anywhere.nearest(&Fabric::open(Settings::from_env()?)?)?;
    let open = || Engine::open_with_driver(&domains, &EngineAttr::default().peer_timeout(TIMEOUT));
    let ((one, mut one_driver), (two, mut two_driver)) = (open()?, open()?);
    let source = one.register_near(source(COUNT_PAGE), Access::empty(), Place::Anywhere).await?;
    let cache = vec![0_u8; PAGES * COUNT_PAGE];
    let cache = two.register_near(cache, Access::REMOTE_WRITE, Place::Anywhere).await?;
    let grant = two.connect(one.addr())?.grant(&cache)?;
    let request =
        Request::write(&one.connect(two.addr())?, &source, grant.descriptor(), &layout(COUNT_PAGE));
    let (request, await_adapter) = (request.immediate(1), quiescer()?);
    for write in 0..writes + 2 {
        let sides: [Side; 2] = if write < 2 { [step; 2] } else { [writer, target] };
        let sent = pin!(async { one.start(&request)?.await });
        let landed = pin!(grant.landed(1, PAGES as u64, None));
        let mut waits: [(_, Waiting<'_>); 2] =
            [(&mut one_driver, Some(sent)), (&mut two_driver, Some(landed))];
        while waits.iter().any(|(_, wait)| wait.is_some()) {
            for (side, (driver, wait)) in sides.iter().zip(&mut waits) {
                side(driver, wait)?;
                await_adapter();
            }
        }
    }
    check(&cache)
}

type Waiting<'a> =
    Option<std::pin::Pin<&'a mut dyn Future<Output = std::result::Result<(), efa_ext::Error>>>>;
type Side = fn(&mut Driver, &mut Waiting<'_>) -> Result;

/// Works until there is nothing more to do.
#[inline(always)]
fn step(driver: &mut Driver, wait: &mut Waiting<'_>) -> Result {
    let mut poll = || match wait
        .as_mut()
        .map(|it| it.as_mut().poll(&mut Context::from_waker(Waker::noop())))
    {
        Some(Poll::Ready(result)) => result.map(|()| *wait = None),
        _ => Ok(()),
    };
    poll()?;
    while driver.progress() {}
    Ok(poll()?)
}

#[inline(never)]
fn writer(driver: &mut Driver, wait: &mut Waiting<'_>) -> Result {
    step(driver, wait).map_err(|error| format!("the writer: {error}").into())
}

#[inline(never)]
fn target(driver: &mut Driver, wait: &mut Waiting<'_>) -> Result {
    step(driver, wait).map_err(|error| format!("the target: {error}").into())
}

/// Returns the function that waits until the emulated adapters have done all their work.
#[allow(unsafe_code)]
fn quiescer() -> Result<extern "C" fn()> {
    // SAFETY: the emulator's library exports a function of that type, and is never unloaded.
    Ok(unsafe { *libloading::os::unix::Library::this().get(b"efa_emu_quiesce")? })
}
