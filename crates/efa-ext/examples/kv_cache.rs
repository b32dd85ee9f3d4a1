//! Moves a paged KV cache from a prefill process to a decode process, over all adapters.
//! The decode side starts the other, and tells it where to write.

use std::{env, process::Command, time::Duration};

use efa_ext::*;
use tokio::task::{JoinSet, spawn_blocking};

const LAYERS: usize = 8;
const PAGES: usize = 256; // of each layer
const PAGE: usize = 8192;
const LAYER: usize = PAGES * PAGE;
const REQUEST: u64 = 42; // the immediate
const TIMEOUT: Duration = Duration::from_secs(60);

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Where the decode side keeps each page of a layer.
fn slot(page: usize) -> usize {
    page * 37 % PAGES
}

/// What the model has computed for a page.
fn content(layer: usize, page: usize) -> Vec<u8> {
    (0..PAGE / 8).flat_map(|word| ((layer * PAGES + page) * PAGE + word).to_le_bytes()).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let attr = EpAttr::sleeping().shm(false); // as if they were on two hosts
    let domains = Place::Anywhere.nearest(&Fabric::open(Settings::from_env()?)?)?;
    let rails = AsyncEp::open(Rails::open(&domains, &attr)?)?;
    match env::args().nth(1) {
        Some(place) => tokio::time::timeout(TIMEOUT, prefill(rails, place)).await?,
        None => tokio::time::timeout(TIMEOUT, decode(rails)).await?,
    }
}

async fn prefill(rails: AsyncEp<Rails>, place: String) -> Outcome {
    let ours = rails.with(Rails::addr);
    let request: String = spawn_blocking(|| Rendezvous::connect(place, ours, TIMEOUT)).await??;
    let (decoder, theirs) = request.split_once(' ').ok_or("the request names no cache")?;
    let (peer, theirs) = (rails.insert(&decoder.parse()?)?, theirs.parse::<RailDesc>()?);
    let mut writes = JoinSet::new();
    for layer in 0..LAYERS {
        let mut ours = rails.with(|rails| rails.buf(LAYER))?;
        ours.chunks_mut(PAGE).zip(0..).for_each(|(to, i)| to.copy_from_slice(&content(layer, i)));
        let to = theirs.slice(layer * LAYER..(layer + 1) * LAYER).ok_or("too small a cache")?;
        let pages = Layout::pages(PAGE, (0..PAGES).map(|page| (page, slot(page))));
        let (rails, msg) = (rails.clone(), Msg::to(peer).data(REQUEST));
        writes.spawn(async move { rails.write(ours, (&to, pages), msg).await.result });
    }
    writes.join_all().await.into_iter().collect::<Result<(), _>>()?;
    for rail in rails.with(|rails| rails.rails().iter().map(EpOps::stats).collect::<Vec<_>>()) {
        println!("prefill: a rail carried {} bytes", rail.traffic.sent.total().bytes);
    }
    Ok(())
}

async fn decode(rails: AsyncEp<Rails>) -> Outcome {
    let cache = rails.with(|rails| rails.buf(LAYERS * LAYER))?;
    let cache = rails.with(|rails| rails.window(cache, Access::REMOTE_WRITE))?;
    let request = format!("{} {}", rails.with(Rails::addr), RailDesc::from(&cache));
    let here = Rendezvous::open("127.0.0.1:0")?;
    let mut prefill = Command::new(env::current_exe()?).arg(here.addr().to_string()).spawn()?;
    rails.insert(&spawn_blocking(move || here.accept(request, TIMEOUT)).await??)?;

    rails.landed(REQUEST, LAYERS as u64).await?;
    let cache = cache.close(); // No peer can write it now, so it is a slice again.
    for (layer, page) in (0..LAYERS).flat_map(|layer| (0..PAGES).map(move |page| (layer, page))) {
        let found = &cache[layer * LAYER + slot(page) * PAGE..][..PAGE];
        assert!(found == content(layer, page), "page {page} of layer {layer} is wrong");
    }
    println!("decode: all {} bytes are right", cache.len());
    let status = spawn_blocking(move || prefill.wait()).await??;
    if status.success() { Ok(()) } else { Err(format!("prefill failed: {status}").into()) }
}
