//! The paged KV cache under a scheduler: sharing, eviction and preemption change no answer, and leak no page.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use laminar::{CacheUsage, Draft, Model, Options, Quant, Request, Sampling, Scheduler, Statistics, Ticket, TokenScore};
use serde_json::json;

use crate::fixtures::{load, path, tokens};
use crate::scheduler::{alone, endless};
use crate::served::{Served, TEXT};

const CTX: usize = 320;
const REQUESTS: usize = 24;

/// Requests that share three prefixes up to any token, and of which some run to the end of the context.
fn request(seed: u64, i: usize) -> Request {
    let dice = tokens(1000 * seed + i as u64, 6, 1 << 20);
    let roll = |die: usize, sides: usize| dice[die] as usize % sides;
    let mut prompt = tokens(roll(0, 3) as u64, 1 + roll(1, 200), 300);
    // A short cycle gives lookups something to find.
    prompt.extend(tokens(i as u64, 3, 300).iter().cycle().take(roll(2, 4) * 12));
    let mut sampling = Sampling::greedy();
    sampling.seed = i as u64;
    sampling.temperature = [0.0, 0.0, 1.0][roll(3, 3)];
    let mut request = endless(prompt).sampling(sampling).limit(20 + roll(4, 140));
    request.logprobs = Some(0);
    request.score_prompt = i % 8 == 5;
    request.cache_scope = ["a", "a", "b"][roll(5, 3)].into();
    request
}

#[derive(Default)]
struct Answer {
    scores: Vec<TokenScore>,
    statistics: Statistics,
    has_ended: bool,
}

/// Runs a pass, and adds what it gives to `answers`.
fn step(scheduler: &mut Scheduler, answers: &mut BTreeMap<Ticket, Answer>) {
    for update in scheduler.step() {
        let answer = answers.entry(update.ticket).or_default();
        answer.scores.extend(update.prompt_scores.into_iter().chain(update.scores));
        answer.statistics = update.statistics;
        answer.has_ended = update.end.transpose().unwrap().is_some();
    }
}

fn submit(scheduler: &mut Scheduler, request: &Request) -> Ticket {
    let job = scheduler.model().intake().unwrap().prepare(request, 1).unwrap().remove(0);
    scheduler.submit(job)
}

fn is_busy(scheduler: &Scheduler) -> bool {
    scheduler.running() + scheduler.waiting() > 0
}

/// The seeds to run: two, or as many as `LAMINAR_STRESS_SEEDS` says.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LAMINAR_STRESS_SEEDS").map_or(2, |count| count.parse().unwrap())
}

/// Six sequences that could fill 30 pages share 5 to 9, while clients arrive, stall, pause and leave.
fn stress(family: &str, ranks: usize, seed: u64) {
    let model = path(family);
    let mut solo = load(&model, &Options::default().ctx(CTX).threads(1).chips(ranks));
    let expected: Vec<_> = (0..REQUESTS).map(|i| alone(&mut solo, &request(seed, i))).collect();
    let options = Options::default().ctx(CTX).max_rows(40).sequences(6).snapshots(1).threads(1);
    let quantised = Draft::Model(load(&model, &options.clone().quant(Quant::Q8_0).ctx(256).cache_tokens(384)).into());
    let mut accepted = 0;
    let mut cached = 0;
    let mut recomputed = 0;
    for (pages, draft) in [(5, None), (9, Some(Draft::Ngram)), (8, Some(quantised))] {
        let what = format!("{family}, seed {seed}, {pages} pages");
        let is_drafted = draft.is_some();
        let mut model = load(&model, &options.clone().chips(ranks).cache_tokens(64 * pages));
        if let Some(draft) = draft {
            model = model.with_untimed_draft(draft).unwrap();
        }
        let mut scheduler = model.scheduler().unwrap();
        let mut answers = BTreeMap::new();
        let mut tickets = Vec::new();
        let mut cancelled = Vec::new();
        for (pass, die) in tokens(seed + pages as u64, 10_000, 1 << 20).into_iter().enumerate() {
            let die = die as usize;
            if tickets.len() < REQUESTS && (pass < 10 || die.is_multiple_of(20)) {
                tickets.push(submit(&mut scheduler, &request(seed, tickets.len())));
            }
            let anyone = tickets[die / 1000 % tickets.len()];
            match die % 1000 {
                0..6 => {
                    scheduler.cancel(anyone);
                    cancelled.push(anyone);
                }
                6..100 => scheduler.set_stalled(anyone, die % 1000 < 40),
                100..200 => scheduler.set_paused(anyone, die % 1000 < 120),
                _ => {}
            }
            step(&mut scheduler, &mut answers);
            if tickets.len() == REQUESTS && !is_busy(&scheduler) {
                break;
            }
        }
        for (ticket, expected) in tickets.iter().zip(&expected) {
            let Answer { scores, has_ended, .. } = answers.entry(*ticket).or_default();
            assert!(*has_ended || cancelled.contains(ticket), "{what}: {ticket:?} starved");
            assert_eq!(
                scores[..],
                expected[..if *has_ended { expected.len() } else { scores.len() }],
                "{what}: {ticket:?}"
            );
        }
        let sum =
            |count: fn(&Statistics) -> usize| answers.values().map(|answer| count(&answer.statistics)).sum::<usize>();
        cached += sum(|it| it.cached_tokens);
        recomputed += sum(|it| it.recomputed_tokens);
        assert_eq!(sum(|it| it.drafted_tokens) > 0, is_drafted, "{what}");
        accepted += sum(|it| it.accepted_tokens);
        assert_no_leak(&mut model, pages);
    }
    assert!(![accepted, cached, recomputed].contains(&0), "{family}, seed {seed}: {accepted}, {cached}, {recomputed}");
}

/// Once the prefix tree has let go of the pages that it knows, all must be free.
#[track_caller]
fn assert_no_leak(model: &mut Model, pages: usize) {
    assert_eq!(model.cache_usage().running, 0);
    model.backend();
    assert_eq!(model.cache_usage().free, pages);
}

#[test]
fn a_small_pool_with_attention() {
    seeds().for_each(|seed| stress("llama", 1, seed));
}

#[test]
fn a_small_pool_with_sliding_windows() {
    seeds().for_each(|seed| stress("gemma3", 1, seed));
}

#[test]
fn a_small_pool_with_mla() {
    seeds().for_each(|seed| stress("deepseek_v3", 1, seed));
}

#[test]
fn a_small_pool_with_gated_deltanet() {
    seeds().for_each(|seed| stress("qwen3_5", 1, seed));
}

#[test]
fn a_small_pool_on_two_ranks() {
    seeds().for_each(|seed| stress("gpt_oss", 2, seed));
}

#[test]
fn sixteen_clients_compute_their_shared_prompt_once_and_hold_it_once() {
    for family in ["llama", "qwen3_5"] {
        let mut model = load(&path(family), &Options::default().ctx(4096).sequences(16).snapshots(3));
        let mut scheduler = model.scheduler().unwrap();
        for client in 0..16 {
            submit(&mut scheduler, &endless([tokens(1, 4000, 300), vec![client; 10]].concat()).limit(15));
        }
        let mut answers = BTreeMap::new();
        while answers.len() < 16 || answers.values().any(|answer: &Answer| answer.statistics.generated_tokens < 2) {
            step(&mut scheduler, &mut answers);
        }
        let computed: usize = answers.values().map(|answer| answer.statistics.prompt_tokens).sum();
        assert_eq!(computed, 4000 + 16 * 10, "{family}");
        // The prompt fills 62 pages, and each client goes on in its own copy of the 63rd.
        assert_eq!((scheduler.running(), scheduler.model().cache_usage().running), (16, 62 + 16), "{family}");
    }
}

#[test]
fn unused_prefixes_go_first_then_a_stalled_answer_and_then_the_youngest() {
    for stalled in [None, Some(0)] {
        let mut model = load(&path("llama"), &Options::default().ctx(256).sequences(2).cache_tokens(5 * 64));
        alone(&mut model, &endless(tokens(9, 200, 300)).limit(1));
        assert_eq!(model.cache_usage().cached, 4);
        let mut scheduler = model.scheduler().unwrap();
        let tickets = [1, 2].map(|seed| submit(&mut scheduler, &endless(tokens(seed, 30, 300)).limit(200)));
        stalled.into_iter().for_each(|index: usize| scheduler.set_stalled(tickets[index], true));
        let mut answers = BTreeMap::new();
        // Each needs a third page at position 128, and only one is left.
        while scheduler.waiting() == 0 || answers.is_empty() {
            step(&mut scheduler, &mut answers);
        }
        assert_eq!(answers.values().map(|answer| answer.statistics.generated_tokens).min(), Some(99));
        while is_busy(&scheduler) {
            step(&mut scheduler, &mut answers);
        }
        let preemptions = tickets.map(|ticket| answers[&ticket].statistics.preemptions);
        assert_eq!(preemptions, if stalled.is_some() { [1, 0] } else { [0, 1] });
        assert_no_leak(&mut model, 5);
    }
}

#[test]
fn a_scheduler_that_is_dropped_leaves_its_pages_to_the_next() {
    let mut model = load(&path("llama"), &Options::default().ctx(128).sequences(2).cache_tokens(128));
    let mut scheduler = model.scheduler().unwrap();
    submit(&mut scheduler, &endless(tokens(1, 100, 300)));
    scheduler.step();
    drop(scheduler);
    let CacheUsage { running, cached, .. } = model.scheduler().unwrap().model().cache_usage();
    assert_eq!((running, cached), (0, 2));
}

#[test]
fn a_client_that_does_not_read_gives_up_its_pages_and_still_gets_its_answer() {
    // Every event repeats the name, so a long one soon fills the connection's buffers.
    let name = "long".repeat(2000);
    let server =
        Served::of(&path("llama"), &["--name", &name, "--ctx", "8192", "--cache-tokens", "8192", "--sequences", "2"]);
    let body = |prompt: Vec<u32>, max_tokens: usize| json!({ "model": "any", "prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": true });
    let mut unread = body(vec![5], 8000);
    unread["stream"] = true.into();
    unread["logprobs"] = 0.into();
    let stream = server.open(TEXT, &unread);
    server.reach(1, 0);
    // It cannot start beside the first, so only a preemption lets it end before the first does.
    server.post(TEXT, &body(tokens(1, 8100, 300), 1)).json();
    assert!(server.metric("generated_tokens_total") < 8000.0);

    let mut lines = BufReader::new(stream).lines();
    assert!(lines.any(|line| line.unwrap() == "data: [DONE]"));
    let metrics = ["preemptions_total", "generated_tokens_total", "running_pages"].map(|name| server.metric(name));
    assert_eq!(metrics, [1.0, 8001.0, 0.0]);
}
