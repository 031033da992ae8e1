//! The table of sabotage for servers. Each defect is some flags of `tests/workers/stand_in.py`.

use itertools::Itertools;

use crate::stand_in::{spec, started};
use crate::support::{Project, list, text};

/// `STOP`: the server must not pass. `answer` and `cost` are as in the other table.
const TABLE: &str = "
defect      unchecked parity objective flags
mute        STOP      STOP   STOP      --fault mute
filtered    STOP      STOP   STOP      --fault filter --every 5
cut-short   STOP      STOP   STOP      --fault short
miscounted  STOP      STOP   STOP      --fault miscount
late        STOP      STOP   STOP      --garbage-after 10
broken      STOP      STOP   STOP      --garbage-after 0 --stays-broken
crosstalk   STOP      STOP   STOP      --turn-under-load --ttft 40
ends-early  STOP      STOP   STOP      --fault early
other-model answer    STOP   answer    --weights other
slow        cost      cost   STOP      --ttft 900
";

/// Each column's settings, and the table that it needs for each model, whose name stands for `M`.
const GATES: [(&str, &str); 3] = [
    ("", ""),
    ("", "[[parity]]\nreference = 'reference'\ncandidate = 'M'\n"),
    ("objective = { ttft_ms = 850, attainment = 0.5 }", ""),
];

#[test]
fn no_defect_of_a_server_gets_past_a_gate_that_can_see_it() {
    let rows = TABLE.trim().lines().skip(1).map(|line| line.split_whitespace().collect_vec());
    for (column, (settings, table)) in GATES.into_iter().enumerate() {
        let defects = rows.clone().filter(|row| row[1 + column] == "STOP").collect_vec();
        let mut models = started("reference", "");
        for row in defects.iter().chain([&vec!["sound"; 4]]) {
            models += &(started(row[0], &row[4..].join(" ")) + &table.replace('M', row[0]));
        }
        let settings = format!("concurrency = 3\nignore_eos = true\n{settings}");
        // A busy machine raises these for any server, and no defect may be stopped by them alone.
        let accept = "accept = ['not-streamed', 'slow-client']\n";
        let project = Project::new(&format!("{accept}{}", spec(&settings, &models)));

        project.runner("spec.toml --shard 1/2 --out parts");
        project.runner("spec.toml --shard 2/2 --out parts");
        project.runner("merge parts/spec.shard-1-of-2.json parts/spec.shard-2-of-2.json").code(1);

        for row in list(&project.report("spec")["decision"]) {
            let is_stopped = ["fail", "inconclusive"].contains(&text(&row["verdict"]).as_str());
            let has_defect = defects.iter().any(|defect| row["model"] == defect[0]);
            assert_eq!(is_stopped, has_defect, "column {column}: {row}");
        }
    }
}
