import * as React from 'react';

import { Login } from '../api/client';
import { FormProps } from '../dialogs';
import { Notice } from './Message';

export function LoginForm(props: FormProps<Login> & { problem: string | null }): JSX.Element {
  const { value, onChange, problem } = props;
  const field = (name: keyof Login, label: string, placeholder: string) => (
    <label className="aq-Field">
      {label}
      <input
        type={name === 'key' ? 'password' : 'text'}
        autoComplete="off"
        spellCheck={false}
        placeholder={placeholder}
        required={name === 'url'}
        value={value[name] ?? ''}
        onChange={event => onChange({ ...value, [name]: event.target.value })}
      />
    </label>
  );
  return (
    <div className="aq-SizeForm">
      {field('url', 'Address', 'https://gpu1:8765')}
      {field('key', 'Key', 'from your administrator')}
      {field('ca_file', 'Certificate file', 'only if your team made its own')}
      {problem && <Notice kind="error" text={problem} />}
    </div>
  );
}
