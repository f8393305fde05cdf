import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Schemas } from '../api/requests';
import { Volume } from '../api/vfolders';
import { FormProps } from '../dialogs';
import { describeShares } from '../format';

export type NewVfolder = Schemas['VfolderRequest'];
export type Share = Schemas['ShareRequest'];

export function NewVfolderForm(
  props: FormProps<NewVfolder> & { volumes: Volume[]; projects: string[] }
): JSX.Element {
  const { value, onChange, volumes, projects } = props;
  return (
    <div className="aq-SizeForm">
      <label className="aq-Field" title="If it starts with a dot, all your sessions mount it.">
        Name
        <input
          required
          value={value.name}
          spellCheck={false}
          onChange={event => onChange({ ...value, name: event.target.value })}
        />
      </label>
      <label className="aq-Field">
        Owner
        <HTMLSelect
          value={value.project ?? ''}
          options={[
            { value: '', label: 'You' },
            ...projects.map(name => ({ value: name, label: `The project ${name}` }))
          ]}
          onChange={event => onChange({ ...value, project: event.target.value || null })}
        />
      </label>
      {volumes.length > 1 && (
        <label className="aq-Field">
          Volume
          <HTMLSelect
            value={value.volume ?? volumes.find(each => each.default)?.name}
            options={volumes.map(each => each.name)}
            onChange={event => onChange({ ...value, volume: event.target.value })}
          />
        </label>
      )}
      <label className="aq-Field">
        Quota
        <input
          value={value.quota ?? ''}
          placeholder="none, or such as 50GiB"
          onChange={event => onChange({ ...value, quota: event.target.value || null })}
        />
      </label>
    </div>
  );
}

export function ShareForm(
  props: FormProps<Share> & { shares: Record<string, string> }
): JSX.Element {
  const { value, onChange, shares } = props;
  return (
    <div className="aq-SizeForm">
      <p>It is shared with {describeShares(shares) || 'nobody'}.</p>
      <label className="aq-Field">
        With
        <input
          required
          value={value.party ?? ''}
          placeholder="a user, a project, or * for everyone"
          spellCheck={false}
          onChange={event => onChange({ ...value, party: event.target.value })}
        />
      </label>
      <label className="aq-Field">
        Access
        <HTMLSelect
          value={value.mode ?? ''}
          options={[
            { value: 'ro', label: 'Read' },
            { value: 'rw', label: 'Read and write' },
            { value: '', label: 'None' }
          ]}
          onChange={event =>
            onChange({ ...value, mode: (event.target.value || null) as Share['mode'] })
          }
        />
      </label>
    </div>
  );
}
