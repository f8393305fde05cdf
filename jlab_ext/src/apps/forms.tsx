import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Sharing, Template } from '../api/serving';
import { FormProps } from '../dialogs';

export interface AppChoice {
  /** Empty for a port. */
  template: string;
  parameters: Record<string, string>;
  port: string;
  member: string;
}

export function AppForm(
  props: FormProps<AppChoice> & { templates: Template[]; members: string[] }
): JSX.Element {
  const { value, onChange, templates, members } = props;
  const defaults = templates.find(each => each.name === value.template)?.parameters ?? {};
  return (
    <div className="aq-SizeForm">
      <label className="aq-Field">
        App
        <HTMLSelect
          value={value.template}
          options={[
            ...templates.map(each => ({ value: each.name, label: each.title })),
            { value: '', label: 'A port that it listens on' }
          ]}
          onChange={event => onChange({ ...value, template: event.target.value, parameters: {} })}
        />
      </label>
      {Object.entries(defaults).map(([name, usual]) => (
        <label className="aq-Field" key={`${value.template} ${name}`}>
          {name.charAt(0).toUpperCase() + name.slice(1).replace(/_/g, ' ')}
          <input
            value={value.parameters[name] ?? usual}
            spellCheck={false}
            onChange={event =>
              onChange({
                ...value,
                parameters: { ...value.parameters, [name]: event.target.value }
              })
            }
          />
        </label>
      ))}
      {!value.template && (
        <label className="aq-Field">
          Port
          <input
            required
            type="number"
            min={1}
            max={65535}
            value={value.port}
            onChange={event => onChange({ ...value, port: event.target.value })}
          />
        </label>
      )}
      {members.length > 1 && (
        <label className="aq-Field">
          Member
          <HTMLSelect
            value={value.member}
            options={members}
            onChange={event => onChange({ ...value, member: event.target.value })}
          />
        </label>
      )}
    </div>
  );
}

export function SharingForm(
  props: FormProps<Sharing> & { parties: string[]; effect: string }
): JSX.Element {
  const { value, onChange, parties, effect } = props;
  return (
    <div className="aq-SizeForm">
      <p>
        It is shared with {parties.join(', ') || 'nobody'}. {effect}
      </p>
      <label className="aq-Field">
        With
        <input
          required
          value={value.party}
          placeholder="a user or a project"
          spellCheck={false}
          onChange={event => onChange({ ...value, party: event.target.value })}
        />
      </label>
      <label className="aq-Field">
        Access
        <HTMLSelect
          value={String(value.shared)}
          options={[
            { value: 'true', label: 'May use it' },
            { value: 'false', label: 'None' }
          ]}
          onChange={event => onChange({ ...value, shared: event.target.value === 'true' })}
        />
      </label>
    </div>
  );
}
