import { HTMLSelect } from '@jupyterlab/ui-components';
import { CommandRegistry } from '@lumino/commands';
import * as React from 'react';

import { JobConfig, KernelChoice, KernelConfig, messageOf } from '../api/client';
import { estimateOf, ordinal } from '../format';
import { ClusterState, Store, useCluster } from '../store';
import { Message, Notice } from './Message';
import { MountsField } from './MountsField';
import { SavedPresets } from './SavedPresets';
import { Verdict } from './usePreview';

const PRESETS = [
  { gpu: '0', label: 'CPU', name: 'No GPU' },
  { gpu: '0.25', label: '¼', name: 'A quarter of a GPU' },
  { gpu: '0.5', label: '½', name: 'Half a GPU' },
  { gpu: '1', label: '1 GPU', name: 'A whole GPU' }
];

export function defaultConfig(cluster: ClusterState): KernelConfig {
  return { gpu: hasGpus(cluster) ? '0.25' : '0' };
}

function hasGpus(cluster: ClusterState): boolean {
  return cluster.nodes.some(node => node.gpus.length > 0);
}

interface Props {
  store: Store;
  config: JobConfig;
  verdict: Verdict;
  onChange: (config: JobConfig) => void;
  /** With these, presets can be saved and removed here. A dialog cannot ask for a name. */
  commands?: CommandRegistry;
  /** A job's own fields, in place of a kernel's environment. */
  children?: React.ReactNode;
}

/** The fields of a kernel's size, and what the scheduler says to them. */
export function SizeForm(props: Props): JSX.Element {
  const { store, config, verdict, onChange, commands, children } = props;
  const cluster = useCluster(store);
  const set = (key: 'gpu' | 'cpu' | 'memory', text: string) =>
    onChange({ ...config, ...(key === 'gpu' && { gpu_memory: null }), [key]: text || null });
  const field = (key: 'gpu' | 'cpu' | 'memory', label: string, placeholder: string) => (
    <label className="aq-Field">
      {label}
      <input
        value={config[key] ?? ''}
        placeholder={placeholder}
        spellCheck={false}
        onChange={event => set(key, event.target.value.trimStart())}
      />
    </label>
  );

  return (
    <div className="aq-SizeForm">
      <div className="aq-Presets" role="group" aria-label="Presets">
        {PRESETS.map(preset => (
          <button
            key={preset.gpu}
            type="button"
            title={preset.name}
            aria-label={preset.name}
            aria-pressed={!config.gpu_memory && String(config.gpu ?? 0) === preset.gpu}
            disabled={preset.gpu !== '0' && !hasGpus(cluster)}
            onClick={() => set('gpu', preset.gpu)}
          >
            {preset.label}
          </button>
        ))}
      </div>
      <SavedPresets {...{ store, config, onChange, commands }} isForJob={children !== undefined} />
      <div className="aq-SizeForm-row">
        {field('gpu', 'GPU share', 'none')}
        {field('cpu', 'CPUs', 'shared')}
        {field('memory', 'Memory', 'shared')}
      </div>
      <ProjectField store={store} config={config} onChange={onChange} />
      {(config.image || cluster.nodes.some(node => node.runs_images)) && (
        <ImageField store={store} config={config} onChange={onChange} />
      )}
      {children ??
        (!config.image && <EnvironmentField store={store} config={config} onChange={onChange} />)}
      <MountsField
        store={store}
        mounts={config.mounts ?? []}
        onChange={mounts => onChange({ ...config, mounts })}
      />
      <VerdictLine verdict={verdict} />
    </div>
  );
}

export function NodesField({ config, onChange }: Pick<Props, 'config' | 'onChange'>): JSX.Element {
  return (
    <label className="aq-Field">
      Nodes
      <input
        value={config.nodes ?? ''}
        placeholder="1"
        inputMode="numeric"
        onChange={event => onChange({ ...config, nodes: event.target.value.trim() || null })}
      />
    </label>
  );
}

function ProjectField({ store, config, onChange }: Omit<Props, 'verdict'>): JSX.Element | null {
  const { info } = useCluster(store);
  const projects = Object.keys(info?.projects ?? {});
  return projects.length < 2 ? null : (
    <label className="aq-Field">
      Project
      <HTMLSelect
        value={config.project ?? info?.project ?? ''}
        options={projects}
        onChange={event => onChange({ ...config, project: event.target.value })}
      />
    </label>
  );
}

function ImageField({ store, config, onChange }: Omit<Props, 'verdict'>): JSX.Element {
  const [catalogue, list] = [useCluster(store).info?.images ?? [], React.useId()];
  return (
    <label className="aq-Field">
      Image
      <input
        list={list}
        value={config.image ?? ''}
        placeholder="none: choose one, or type its name"
        spellCheck={false}
        onChange={event => {
          const image = event.target.value.trim() || null;
          onChange({ ...config, image, kernel: undefined, environment: undefined });
        }}
      />
      <datalist id={list}>
        {catalogue.map(({ image, title }) => (
          <option key={image} value={image} label={title} />
        ))}
      </datalist>
    </label>
  );
}

function EnvironmentField({ store, config, onChange }: Omit<Props, 'verdict'>): JSX.Element {
  const [choices, setChoices] = React.useState<KernelChoice[]>([]);
  const [error, setError] = React.useState<string | null>(null);
  const refresh = React.useCallback(() => {
    store.api.kernelChoices().then(
      found => {
        setChoices(found);
        setError(null);
      },
      failure => setError(messageOf(failure))
    );
  }, [store]);
  React.useEffect(refresh, [refresh]);

  const chosen = choices.findIndex(
    choice =>
      choice.environment === (config.environment ?? null) &&
      choice.kernel === (config.kernel ?? choice.kernel)
  );
  return (
    <>
      <label className="aq-Field">
        Environment
        <HTMLSelect
          value={chosen}
          onFocus={refresh} // To find one that was made a moment ago.
          onChange={event => {
            const choice = choices[Number(event.target.value)];
            onChange({ ...config, kernel: choice?.kernel, environment: choice?.environment });
          }}
        >
          {chosen < 0 && <option value={-1}>{config.environment ?? config.kernel ?? ''}</option>}
          {choices.map((choice, index) => (
            <option key={index} value={index} title={choice.environment ?? undefined}>
              {choice.label}
            </option>
          ))}
        </HTMLSelect>
      </label>
      {error && <Notice kind="warning" text={error} />}
    </>
  );
}

function VerdictLine({ verdict: { preview, error } }: { verdict: Verdict }): JSX.Element {
  let [kind, headline, detail] = ['unknown', '', 'Checking…'];
  if (error) {
    [kind, headline, detail] = ['refused', 'Cannot start.', error];
  } else if (preview) {
    kind = preview.starts_now ? 'now' : 'waits';
    const place = preview.position ? `, ${ordinal(preview.position)} in queue` : '';
    headline = preview.starts_now ? 'Starts now.' : `Waits${place}.`;
    detail = [preview.message, estimateOf(preview.wait), ...preview.notes]
      .filter(Boolean)
      .join(' ');
  }
  return (
    <p className={`aq-Verdict aq-mod-${kind}`} role="status">
      <strong>{headline}</strong> <Message text={detail} />
    </p>
  );
}
