import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { messageOf } from '../../api/client';
import { Notice } from '../../components/Message';
import { ask, FormProps } from '../../dialogs';

/** As they are typed. The controller judges them. */
export type Values = Record<string, string>;

export interface Field {
  name: string;
  label: string;
  placeholder?: string;
  isRequired?: boolean;
  /** Values and their labels, if it is a choice. */
  options?: Record<string, string>;
}

export interface Form {
  title: string;
  accept: string;
  note?: string;
  /** Those in one list share a row. */
  fields: (Field | Field[])[];
  initial?: Values;
}

/** Ask until the controller accepts the answer, or the dialog is cancelled. */
export async function askUntilAccepted<T>(
  form: Form,
  send: (values: Values) => Promise<T>
): Promise<T | null> {
  let values: Values | null = form.initial ?? {};
  let problem: string | null = null;
  const body = (props: FormProps<Values>) => <Fields {...props} form={form} problem={problem} />;
  while ((values = await ask(form.title, form.accept, values, body))) {
    try {
      return await send(Object.fromEntries(Object.entries(values).map(([k, v]) => [k, v.trim()])));
    } catch (error) {
      problem = messageOf(error);
    }
  }
  return null;
}

/** Items with commas between. */
export function listOf(text = ''): string[] {
  return text
    .split(',')
    .map(item => item.trim())
    .filter(Boolean);
}

function Fields(props: FormProps<Values> & { form: Form; problem: string | null }): JSX.Element {
  const { form, problem, value, onChange } = props;
  const control = ({ name, label, placeholder, isRequired, options }: Field) => {
    const bound = {
      value: value[name] ?? '',
      onChange: (event: { target: { value: string } }) =>
        onChange({ ...value, [name]: event.target.value })
    };
    return (
      <label key={name} className="aq-Field">
        {label}
        {options ? (
          <HTMLSelect
            {...bound}
            options={Object.entries(options).map(([value, label]) => ({ value, label }))}
          />
        ) : (
          <input {...bound} required={isRequired} placeholder={placeholder} spellCheck={false} />
        )}
      </label>
    );
  };
  return (
    <div className="aq-SizeForm aq-AdministrationForm">
      {form.note && <p>{form.note}</p>}
      {form.fields.map((field, place) =>
        Array.isArray(field) ? (
          <div key={place} className="aq-AdministrationForm-row">
            {field.map(control)}
          </div>
        ) : (
          control(field)
        )
      )}
      {problem && <Notice kind="error" text={problem} />}
    </div>
  );
}
