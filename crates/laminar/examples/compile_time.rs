//! Times compiling and certifying each model named on the command line. A bare `config.json` will do.

use std::time::Instant;

use laminar::{Compiled, Error, Options, certify};
use laminar_check::certify_kinds;

const RUNS: usize = 21;

fn median_ms(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    1e3 * times[RUNS / 2]
}

fn main() -> Result<(), Error> {
    for model in std::env::args().skip(1) {
        let [mut compiling, mut kinds, mut certifying] = [const { Vec::new() }; 3];
        for _ in 0..RUNS {
            let began = Instant::now();
            let Compiled { graphs, program, layout, .. } =
                Compiled::open_headers(&model, &Options::default(), &mut |_| {})?;
            compiling.push(began.elapsed().as_secs_f64());
            let began = Instant::now();
            certify_kinds(&graphs, &program, &layout)?;
            kinds.push(began.elapsed().as_secs_f64());
            let began = Instant::now();
            let _certified = certify(&graphs, program, layout)?;
            certifying.push(began.elapsed().as_secs_f64());
        }
        let [compiling, kinds, certifying] = [compiling, kinds, certifying].map(median_ms);
        println!("{model}: compile {compiling:.2} ms, certify kinds {kinds:.2} ms, with tables {certifying:.2} ms");
    }
    Ok(())
}
