import { api, useCall } from "./api";
import { count, duration, number, sentence } from "./format";
import type { PendingJob } from "./gen/extender/v1/scene_pb";
import { Answered, Empty } from "./parts/states";
import { address } from "./route";
import { paramsOf } from "./workbench/draft";

const MOST_JOBS = 200;

export function Pending() {
  const call = useCall((options) => api.listPending({}, options), [], { everyMs: 3000 });
  return (
    <main class="document">
      <header>
        <h1>Pending</h1>
        <p class="faint">Jobs whose pods we could admit on no node, the longest wait first.</p>
      </header>
      <Answered call={call} what="the waiting jobs">
        {({ jobs }) => (
          <>
            {jobs.slice(0, MOST_JOBS).map((job) => (
              <Waiting key={job.name} job={job} />
            ))}
            {jobs.length > MOST_JOBS && (
              <p class="faint">And {number(jobs.length - MOST_JOBS)} more.</p>
            )}
            {!jobs.length && (
              <Empty icon="check" title="Nothing is waiting">
                A pod that a queue holds back, or that the scheduler refuses before asking us, is
                not listed here.
              </Empty>
            )}
          </>
        )}
      </Answered>
    </main>
  );
}

function Waiting({ job }: { job: PendingJob }) {
  const pods =
    job.jobPods > job.pods.length
      ? `${job.pods.length} of ${count(job.jobPods, "pod")}`
      : count(job.pods.length, "pod");
  const waited = Math.max(Math.round(Date.now() / 1000 - job.sinceUnixSeconds), 0);
  return (
    <article class="card" aria-label={job.name}>
      <header>
        <div class="grow">
          <h2>{job.name}</h2>
          <p class="faint">
            {pods} × {count(job.devicesPerPod, "device")} · waiting {duration(waited)}
          </p>
        </div>
        {job.workbench && (
          <a class="button" href={address("workbench", paramsOf(job.workbench))}>
            Open in the workbench
          </a>
        )}
      </header>
      <div class="halves">
        <section>
          <h3>Why it waits</h3>
          <ul class="lines">
            {job.reasons.map(({ text, nodes }) => (
              <li>
                <span class="tally">{count(nodes, "node")}</span>
                <span>{sentence(text)}</span>
              </li>
            ))}
          </ul>
        </section>
        <section>
          <h3>What would fit</h3>
          <ul class="lines">
            {job.wouldFit.map((text) => (
              <li>{sentence(text)}</li>
            ))}
          </ul>
          {!job.wouldFit.length && <p class="faint">We have nothing to suggest.</p>}
        </section>
      </div>
    </article>
  );
}
