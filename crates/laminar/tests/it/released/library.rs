//! Each call of the first release in `docs/library.md`, as a program that depends on `laminar` alone would make it.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use laminar::{
    Activation, Card, Chat, Compiled, ConvShape, Corpus, Cuda, Cut, Device, Dispatcher, Draft, EngineNumerics, Error,
    Finish, LaunchMode, Message, Model, Options, Part, Prompt, Quant, Request, Row, Search, Server, ServerSettings,
    Serving, Side, Text, ToolChoice, WeightsHandle, calibrate_gpu,
};
use serde_json::{Value, json};

use super::routes::{TOOL_TEMPLATE, tool};
use super::{fixture, in_own_process, read_json};
use crate::fixtures::{Golden, assert_close};

fn options() -> Options {
    Options::default().numerics(EngineNumerics::EXACT).device(Device::Cpu).threads(2)
}

fn load(options: &Options) -> Model {
    Model::load(&fixture("llama"), options).unwrap()
}

fn open() -> Compiled {
    Compiled::open(&fixture("llama"), &options(), &mut |_| {}).unwrap()
}

fn golden() -> Golden {
    serde_json::from_value(read_json(&fixture("llama.golden.json"))).unwrap()
}

fn question() -> Request {
    Request::chat([Message::system("be brief"), Message::user("the cat sat")]).limit(6)
}

fn answer(model: &mut Model, request: &Request) -> Vec<u32> {
    let mut generation = model.generate(request).unwrap();
    generation.by_ref().for_each(|piece| drop(piece.unwrap()));
    generation.tokens().into()
}

#[test]
fn load_a_model_and_stream_an_answer() {
    let mut downloads = 0;
    let mut model = Model::load_with_progress(&fixture("llama"), &options(), &mut |_| downloads += 1).unwrap();
    assert_eq!(downloads, 0);

    let golden = golden();
    let mut generation = model.generate(&Request::new(Prompt::Tokens(golden.tokens)).limit(4)).unwrap();
    let text: String = generation.by_ref().map(Result::unwrap).collect();
    assert!(!text.is_empty());
    assert_eq!(generation.finish(), Some(Finish::Limit));
    assert_eq!((generation.statistics().prompt_tokens, generation.statistics().generated_tokens), (40, 4));
    let last = golden.logits.last().unwrap();
    assert!(last.iter().all(|logit| *logit <= last[generation.tokens()[0] as usize]));
}

#[test]
fn sample() {
    let mut model = load(&options());
    let mut sampling = model.text().unwrap().sampling();
    assert_eq!(sampling.seed, 0);
    sampling.temperature = 1.0;
    let [first, again, other] = [1, 1, 2].map(|seed| {
        sampling.seed = seed;
        answer(&mut model, &question().sampling(sampling.clone()))
    });
    assert!(first == again && first != other);
}

#[test]
fn tokenize_without_weights() {
    let text = Text::open(&fixture("llama"), &mut |_| {}).unwrap();
    // The vocabulary has three special tokens, and then the printable characters in order.
    assert_eq!(text.encode(&Prompt::Raw("!\"#".into())).unwrap(), [3, 4, 5]);
}

#[test]
fn get_logits() {
    let golden = golden();
    assert_close(&load(&options()).logits(&golden.tokens, 16).unwrap(), &golden.logits, "the engine");
    assert_close(&open().reference_logits(&golden.tokens).unwrap(), &golden.logits, "the reference");
}

#[test]
fn get_tool_calls() {
    let mut options = options();
    options.chat_template = Some(std::fs::read_to_string(TOOL_TEMPLATE).unwrap());
    let mut chat = Chat::new(vec![Message::user("how many")]);
    chat.tools = vec![tool()];
    chat.tool_choice = ToolChoice::Named("count".into());
    let mut model = load(&options);
    let mut generation = model.generate(&Request::new(Prompt::Chat(chat)).limit(200)).unwrap();
    let mut names = Vec::new();
    let mut arguments = String::new();
    while let Some(parts) = generation.step() {
        for part in parts.unwrap() {
            match part {
                Part::Call { name, .. } => names.push(name),
                Part::Arguments { text, .. } => arguments += &text,
                Part::Reasoning(text) | Part::Content(text) => panic!("{text:?} is no part of the call"),
                _ => {}
            }
        }
    }
    assert_eq!(names, ["count"]);
    assert_eq!(serde_json::from_str::<Value>(&arguments).unwrap(), json!({ "n": 1 }));
}

#[test]
fn draft() {
    let plain = answer(&mut load(&options()), &question());
    for draft in [Draft::Ngram, Draft::Model(load(&options()).into())] {
        assert_eq!(answer(&mut load(&options()).with_draft(draft).unwrap(), &question()), plain);
    }
}

#[test]
fn run_many_answers_at_once() {
    let mut model = load(&options().sequences(3));
    let requests = [question(), Request::raw("on the mat").limit(6), Request::raw("never mind")];
    let jobs = requests.each_ref().map(|request| model.intake().unwrap().prepare(request, 1).unwrap().remove(0));
    let mut scheduler = model.scheduler().unwrap();
    let tickets = jobs.map(|job| scheduler.submit(job));
    scheduler.cancel(tickets[2]);
    let mut answers = BTreeMap::<_, Vec<u32>>::new();
    while scheduler.running() + scheduler.waiting() > 0 {
        for update in scheduler.step() {
            let which = tickets.iter().position(|ticket| *ticket == update.ticket).unwrap();
            answers.entry(which).or_default().extend(update.tokens);
        }
    }
    let alone = [0, 1].map(|which| (which, answer(&mut load(&options()), &requests[which])));
    assert_eq!(answers, alone.into());
}

/// The server runs until its process ends.
#[test]
fn serve_them() {
    in_own_process(|| {
        let mut settings = ServerSettings::new("tiny");
        settings.port = 0;
        let server = Server::bind(settings).unwrap();
        let url = format!("http://{}/v1/completions", server.address().unwrap());
        let (say_ready, ready) = mpsc::channel();
        std::thread::spawn(move || server.run(&mut load(&options()), || say_ready.send(()).unwrap()));
        ready.recv().unwrap();

        let agent = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build());
        let body = json!({ "prompt": "the cat", "max_tokens": 6, "temperature": 0 });
        let reply = agent.post(url).send(body.to_string()).unwrap().body_mut().read_to_string().unwrap();
        let mut model = load(&options());
        let expected: String = model.generate(&Request::raw("the cat").limit(6)).unwrap().map(Result::unwrap).collect();
        assert_eq!(serde_json::from_str::<Value>(&reply).unwrap()["choices"][0]["text"], expected);
    });
}

#[test]
fn run_passes_of_your_own() {
    let golden = golden();
    let mut model = load(&options());
    let rows = [Row::new(0, 0, golden.tokens[0]), Row::new(0, 1, golden.tokens[1]).logits(true)];
    let backend = model.backend();
    backend.pass(&rows).unwrap();
    assert_close(&[backend.logits(0).unwrap().to_vec()], &golden.logits[1..2], "the second row");
}

#[test]
fn run_an_edited_program_and_score_a_text() {
    let mut model = load(&options());
    let own = open().text.to_string();
    let mut edited = load(&options().program(own.replace("silu(", "relu(")));
    let corpus = Corpus::new(model.text().unwrap().tokenizer(), &"the cat sat on the mat. ".repeat(8), 16).unwrap();
    let alone = corpus.score(model.backend(), None, &mut |_| {}).unwrap();
    let divergence = corpus.score(edited.backend(), Some(model.backend()), &mut |_| {}).unwrap().divergence.unwrap();
    assert!(divergence.kl_divergence > 1e-3 && divergence.baseline_perplexity == alone.perplexity);
}

#[test]
fn read_graphs_kinds_and_the_layout() {
    let compiled = Compiled::open_headers(&fixture("llama/config.json"), &options().ctx(100), &mut |_| {}).unwrap();
    assert_eq!(compiled.graphs.get(Cut::Layer(1)).unwrap().graph.caches().len(), 2);
    assert_eq!((&*compiled.program.kinds[0].name, compiled.layout.ctx), ("attention", 100));
}

#[test]
fn price_a_serving() {
    let compiled = open();
    let card = Card::find("h200").unwrap();
    let serving = Serving::new(4, 512);
    let planner = compiled.planner();
    let cost = planner.cost(&card, &serving).unwrap();
    let plan = planner.plan(&card, &serving).unwrap();
    assert!(plan.fits && plan.cost == cost && plan.tokens_per_s.expected <= 4.0 / cost.pass_s);
    let mut search = Search::new(100.0, vec![(card, Some(3.0))]);
    search.chips = vec![1];
    let offers = planner.search(&serving, &search).unwrap();
    assert!(offers[0].tokens_per_s.per_user >= 100.0 && offers[0].per_million_tokens.is_some());
}

#[test]
fn certify_verify_and_write_a_bundle() {
    let compiled = Compiled::open(&fixture("llama"), &options().quant(Quant::Q8_0).sequences(3), &mut |_| {}).unwrap();
    assert_eq!(compiled.certify().unwrap().layout(), &compiled.layout);
    // The embedding, the one kind of layer, and the head.
    assert_eq!(compiled.verify().unwrap().trials.len(), 3);

    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path().join("bundle");
    compiled.write_bundle(&bundle).unwrap();
    let own = Options::of(bundle.to_str().unwrap()).unwrap();
    assert_eq!((own.numerics, own.sequences), (EngineNumerics::EXACT, 3));
}

#[test]
fn use_a_gpu_or_several_chips() {
    let mut options = options().device(Device::Auto).chips(2);
    options.gpu.launch = LaunchMode::Graph;
    let golden = golden();
    let mut model = load(&options);
    assert!(model.device().starts_with("2 chips"), "{}", model.device());
    assert_close(&model.logits(&golden.tokens, 16).unwrap(), &golden.logits, "two chips");
}

#[test]
fn run_one_op_where_it_is_faster() {
    let mut ops = match calibrate_gpu(2, Duration::from_secs(1)) {
        Ok(measured) => Dispatcher::new(2, Box::new(Cuda::open(0).unwrap()), measured.costs).unwrap(),
        Err(Error::NoGpu(_)) => Dispatcher::cpu(2),
        Err(error) => panic!("{error}"),
    };
    let x = [1.0, -2.0, 3.0, 4.0];
    let mut out = [0.0; 4];
    let side = ops.gemm((2, 2, 2), &x, &mut WeightsHandle::new(vec![1.0, 1.0, 0.0, 2.0]), &mut out).unwrap();
    // No GPU wins at so little work.
    assert_eq!((out, side), ([-1.0, -4.0, 7.0, 8.0], Side::Cpu));
    let shape = ConvShape::new([1, 1, 2, 2], 1, (1, 1));
    ops.conv(&shape, &x, &mut WeightsHandle::new(vec![2.0]), Some(&[0.5]), &mut out).unwrap();
    assert_eq!(out, [2.5, -3.5, 6.5, 8.5]);
    ops.activate(Activation::Relu, &x, &mut out).unwrap();
    assert_eq!(out, [1.0, 0.0, 3.0, 4.0]);
}
