import { Button } from '@jupyterlab/ui-components';
import * as React from 'react';

import { JobConfig } from '../api/client';
import { CommandIds, Context } from '../context';
import { defaultConfig, NodesField, SizeForm } from './SizeForm';
import { usePreview } from './usePreview';

/** A command to run in the file browser's folder, on one node or several. */
export function JobForm({ context: { store, commands } }: { context: Context }): JSX.Element {
  const [config, setConfig] = React.useState<JobConfig>(() => defaultConfig(store.snapshot()));
  const [command, setCommand] = React.useState('');
  const [experiment, setExperiment] = React.useState('');
  const [isSubmitting, setIsSubmitting] = React.useState(false);
  const verdict = usePreview(store, config);

  const submit = (event: React.FormEvent) => {
    event.preventDefault();
    setIsSubmitting(true);
    void commands
      .execute(CommandIds.submit, { ...config, command, mlflow: experiment.trim() || null })
      .finally(() => setIsSubmitting(false));
  };

  return (
    <form className="aq-Launch" aria-label="New job" onSubmit={submit}>
      <SizeForm {...{ store, commands, config, verdict }} onChange={setConfig}>
        <div className="aq-SizeForm-row">
          <NodesField config={config} onChange={setConfig} />
          <label className="aq-Field aq-mod-wide" title="It runs in the file browser's folder.">
            Command
            <input
              value={command}
              placeholder="torchrun train.py"
              spellCheck={false}
              onChange={event => setCommand(event.target.value)}
            />
          </label>
        </div>
        <label className="aq-Field" title="The job is tracked as a run of this experiment.">
          MLflow experiment
          <input
            value={experiment}
            placeholder="None"
            spellCheck={false}
            onChange={event => setExperiment(event.target.value)}
          />
        </label>
      </SizeForm>
      <Button
        type="submit"
        className="jp-mod-styled jp-mod-accept"
        disabled={isSubmitting || verdict.error !== null || !command.trim()}
      >
        {isSubmitting ? 'Submitting…' : 'Submit'}
      </Button>
    </form>
  );
}
