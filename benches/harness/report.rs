//! The figures as Markdown tables and as JSON.

use std::fs;

use rejoin::serde_json::{Map, Value, json};

use super::sample::{Latency, Metric, Sample};
use super::settings::Settings;
use super::{Bound, Result, Target, curves};

pub struct Outcome {
    name: &'static str,
    pub title: &'static str,
    pub rows: Vec<Row>,
    verdicts: Vec<Verdict>,
}

/// A target's figure, or its ratio within each round, over the rounds.
struct Verdict {
    target: Target,
    median: f64,
    /// Without the outer fifths. With nine rounds it holds the true median 96 times in 100.
    spread: [f64; 2],
}

impl Verdict {
    fn of(target: &Target, rows: &[Row]) -> Option<Self> {
        let rounds = |name| {
            let row = rows.iter().find(|row| row.contender == name)?;
            Some(&row.figure(target.metric)?.rounds)
        };
        let mut values = rounds(target.of)?.clone();
        if let Some(over) = target.over {
            (values.iter_mut().zip(rounds(over)?)).for_each(|(value, other)| *value /= other);
        }
        values.sort_by(f64::total_cmp);
        let outer = values.len() / 5;
        Some(Self {
            target: *target,
            median: values[values.len() / 2],
            spread: [values[outer], values[values.len() - 1 - outer]],
        })
    }

    /// `None` if the bound lies within the spread, so that another run may say otherwise.
    fn is_met(&self) -> Option<bool> {
        let [low, high] = self.spread.map(|value| self.target.bound.judge(value).1);
        (low == high).then_some(low)
    }
}

pub struct Row {
    pub contender: &'static str,
    figures: Vec<Figure>,
    /// Of all rounds together.
    pub latency: Option<Latency>,
}

struct Figure {
    metric: Metric,
    /// The median of the rounds; for a latency, the percentile of all their records.
    value: f64,
    rounds: Vec<f64>,
}

impl Row {
    fn new(contender: &'static str, mut samples: Vec<Sample>) -> Result<Self> {
        let mut latency = None;
        for sample in &mut samples {
            if let Some(round) = &sample.latency {
                latency.get_or_insert(Latency::new()?).add(round)?;
                sample.figures.extend(round.figures());
            }
        }
        let figure = |(index, &(metric, _)): (usize, &(Metric, f64))| {
            let rounds: Vec<f64> = samples
                .iter()
                .map(|sample| sample.figures[index].1)
                .collect();
            let mut sorted = rounds.clone();
            sorted.sort_by(f64::total_cmp);
            let pooled = latency
                .iter()
                .flat_map(Latency::figures)
                .find(|(name, _)| *name == metric);
            Figure {
                metric,
                value: pooled.map_or(sorted[sorted.len() / 2], |(_, value)| value),
                rounds,
            }
        };
        Ok(Self {
            contender,
            figures: samples[0].figures.iter().enumerate().map(figure).collect(),
            latency,
        })
    }

    fn figure(&self, metric: Metric) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.metric == metric)
    }

    fn cell(&self, metric: Metric) -> String {
        let Some(Figure { value, rounds, .. }) = self.figure(metric) else {
            return String::new();
        };
        let (low, high) = rounds.iter().fold((*value, *value), |(low, high), round| {
            (round.min(low), round.max(high))
        });
        if self.latency.is_some() || short(low) == short(high) {
            return short(*value);
        }
        format!("{} ({}–{})", short(*value), short(low), short(high))
    }
}

impl Outcome {
    pub fn new(
        name: &'static str,
        title: &'static str,
        samples: impl Iterator<Item = (&'static str, Vec<Sample>)>,
        targets: &[Target],
    ) -> Result<Self> {
        let rows = samples
            .map(|(contender, samples)| Row::new(contender, samples))
            .collect::<Result<Vec<_>>>()?;
        let judge = |target| Verdict::of(target, &rows);
        Ok(Self {
            name,
            title,
            verdicts: targets.iter().filter_map(judge).collect(),
            rows,
        })
    }

    fn print(&self) {
        let mut metrics = Vec::new();
        for figure in self.rows.iter().flat_map(|row| &row.figures) {
            if !metrics.contains(&figure.metric) {
                metrics.push(figure.metric);
            }
        }
        let header = [format!("`{}`", self.name)]
            .into_iter()
            .chain(metrics.iter().map(ToString::to_string));
        let line = |row: &Row| {
            [row.contender.to_owned()]
                .into_iter()
                .chain(metrics.iter().map(|metric| row.cell(metric)))
                .collect()
        };
        println!("### {}\n", self.title);
        print_table(
            &[header.collect()]
                .into_iter()
                .chain(self.rows.iter().map(line))
                .collect::<Vec<_>>(),
        );
    }

    fn json(&self) -> Value {
        let figure = |figure: &Figure| {
            (
                figure.metric.into(),
                json!({"value": figure.value, "rounds": figure.rounds}),
            )
        };
        let row = |row: &Row| {
            (
                row.contender.into(),
                Value::Object(row.figures.iter().map(figure).collect()),
            )
        };
        let verdict = |verdict: &Verdict| {
            let Verdict {
                target,
                median,
                spread,
            } = verdict;
            let (bound, met) = (target.bound.judge(*median).0, verdict.is_met());
            json!({"metric": target.metric, "of": target.of, "over": target.over, "value": median, "spread": spread, "bound": bound, "met": met})
        };
        let contenders: Map<_, _> = self.rows.iter().map(row).collect();
        let targets: Vec<_> = self.verdicts.iter().map(verdict).collect();
        json!({"case": self.name, "title": self.title, "contenders": contenders, "targets": targets})
    }
}

impl Bound {
    fn judge(self, value: f64) -> (String, bool) {
        match self {
            Self::AtLeast(least) => (format!("≥ {}", short(least)), value >= least),
            Self::AtMost(most) => (format!("≤ {}", short(most)), value <= most),
        }
    }
}

pub struct Report {
    settings: &'static Settings,
    machine: String,
    outcomes: Vec<Outcome>,
}

impl Report {
    pub fn begin(settings: &'static Settings) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (cpus, kernel) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"));
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let (model, cores) = (
            model.unwrap_or(std::env::consts::ARCH),
            std::thread::available_parallelism(),
        );
        let machine = format!(
            "{} × {model}, {} {}",
            cores.map_or(1, usize::from),
            std::env::consts::OS,
            kernel.trim()
        );
        println!(
            "{machine}. Rounds: {}. Scale: {}. Median (lowest–highest).\n",
            settings.rounds, settings.scale
        );
        Self {
            settings,
            machine,
            outcomes: Vec::new(),
        }
    }

    pub fn add(&mut self, outcome: Outcome) {
        outcome.print();
        self.outcomes.push(outcome);
    }

    pub fn finish(self) -> Result<()> {
        let mut table = vec![
            ["Case", "Figure", "Of", "Measured", "Target", "Met"]
                .map(String::from)
                .to_vec(),
        ];
        for outcome in &self.outcomes {
            for verdict in &outcome.verdicts {
                let Verdict {
                    target,
                    median,
                    spread: [low, high],
                } = verdict;
                let of = target
                    .over
                    .map_or(target.of.into(), |over| format!("{} ÷ {over}", target.of));
                let bound = target.bound.judge(*median).0;
                let met = verdict
                    .is_met()
                    .map_or("tie", |met| if met { "yes" } else { "**no**" });
                table.push(vec![
                    format!("`{}`", outcome.name),
                    target.metric.into(),
                    of,
                    format!("{} ({}–{})", short(*median), short(*low), short(*high)),
                    bound,
                    met.into(),
                ]);
            }
        }
        println!("### Targets\n");
        print_table(&table);

        let Settings {
            dir,
            rounds,
            scale,
            json,
            svg,
            ..
        } = self.settings;
        let cases: Vec<Value> = self.outcomes.iter().map(Outcome::json).collect();
        let all =
            json!({"machine": self.machine, "rounds": rounds, "scale": scale, "cases": cases});
        let json = (
            json.clone().unwrap_or(dir.join("results.json")),
            Some(format!("{all:#}\n")),
        );
        let svg = (
            svg.clone().unwrap_or(dir.join("latency.svg")),
            curves::draw(&self.outcomes),
        );
        for (path, content) in [json, svg]
            .into_iter()
            .filter_map(|(path, content)| Some((path, content?)))
        {
            fs::write(&path, content)
                .map_err(|error| format!("write {}: {error}", path.display()))?;
            println!("Wrote {}", path.display());
        }
        Ok(())
    }
}

fn print_table(lines: &[Vec<String>]) {
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
            .max(3)
    };
    let rule: Vec<String> = (0..lines[0].len())
        .map(|column| "-".repeat(width(column)))
        .collect();
    for line in [&lines[0], &rule].into_iter().chain(&lines[1..]) {
        let cells = line
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}", width(column)));
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    println!();
}

/// Three significant digits.
fn short(value: f64) -> String {
    let (value, suffix) = match value {
        999_500.0.. => (value / 1e6, "M"),
        10_000.0.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    let digits = format!("{value:.decimals$}");
    let digits = if decimals > 0 {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    format!("{digits}{suffix}")
}
