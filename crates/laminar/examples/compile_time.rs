//! Times compiling and certifying each model named on the command line. A bare `config.json` will do.

use std::time::Instant;

use laminar::{Compiled, Error, Options, certify};

const RUNS: usize = 21;

fn median_ms(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    1e3 * times[RUNS / 2]
}

fn main() -> Result<(), Error> {
    for model in std::env::args().skip(1) {
        let (mut compiling, mut certifying) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            let began = Instant::now();
            let Compiled { graphs, program, layout, .. } =
                Compiled::open_headers(&model, &Options::default(), &mut |_| {})?;
            compiling.push(began.elapsed().as_secs_f64());
            let began = Instant::now();
            let _certified = certify(&graphs, program, layout)?;
            certifying.push(began.elapsed().as_secs_f64());
        }
        println!("{model}: {:.2} ms to compile, {:.2} ms to certify", median_ms(compiling), median_ms(certifying));
    }
    Ok(())
}
